"""What turns stored states into floats: the stock encoders, and those of `network.encoders`."""
