"""Writers and readers of converted networks."""
