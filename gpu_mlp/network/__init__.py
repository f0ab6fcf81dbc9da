"""The multilayer perceptron: its weights, its derivatives and changes to its shape."""
