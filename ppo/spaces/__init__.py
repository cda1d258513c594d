"""Converting between members of Gymnasium spaces and tensors."""
