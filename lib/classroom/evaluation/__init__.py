"""Trying a model on the labs' questions, with and without skills."""
