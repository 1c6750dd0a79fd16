"""What an admin runs beside a live server: backups and checks."""
