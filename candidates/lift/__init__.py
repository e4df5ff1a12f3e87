"""From a user's file to functions, blocks and instructions."""
