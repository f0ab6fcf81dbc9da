"""The one training loop: stopping, history, callbacks and the progress bar."""
