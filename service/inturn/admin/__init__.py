"""Looking after an app: checking its health, and changing its partition count."""
