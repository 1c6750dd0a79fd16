"""What every route shares: authentication, body limits, error replies and the dashboard's files."""
