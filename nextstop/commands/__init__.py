"""The grammar of the command line. The program runs what it parses, and `submit` sends it."""
