"""Imports from an MLflow tracking server, through its REST API and with no MLflow installed.

`access` works out the address and the credentials, `server` asks, and `runs` and `artifacts` bring the answers in.
"""
