"""Building a network from an encoder's name. Each library is imported only when it is used."""
