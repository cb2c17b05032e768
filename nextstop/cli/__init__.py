"""The command line: each command parses flags, calls one public function and prints."""
