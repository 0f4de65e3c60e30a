"""Answer normalization, matching rules and answer classes."""
