"""Gymnasium spaces to and from tensors."""
