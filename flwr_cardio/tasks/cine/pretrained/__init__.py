"""The pre-trained start of a cine run: how its weights are made, and how a head is put on it."""
