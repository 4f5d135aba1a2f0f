"""From an encoder's name to its network. Each library is imported only when it is used."""
