"""Methods that train several candidates, or features, that differ."""
