"""Products and solves with dense triangles."""
