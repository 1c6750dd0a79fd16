"""How people get in: invitations, and single sign-on by OpenID Connect."""
