"""What an admin runs on a server's own data: backups, checks and moves."""
