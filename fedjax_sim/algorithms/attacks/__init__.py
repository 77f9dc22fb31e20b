"""What attackers do, to try defences against."""
