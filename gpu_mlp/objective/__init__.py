"""What training minimises: the loss on the rows, with its penalties and masks."""
