"""What agents work on."""
