"""Reading and writing files: the model file, lines of text, and replacing a file safely."""
