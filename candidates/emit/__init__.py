"""From functions back to a drop-in assembly file."""
