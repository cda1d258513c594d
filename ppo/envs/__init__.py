"""Env backends behind one interface, with one reset convention."""
