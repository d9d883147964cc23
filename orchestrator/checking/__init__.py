"""What is checked before a GPU is held: by us, by the engines' parsers and by the clients."""
