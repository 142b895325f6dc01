"""One reader for each form of stored data. Each gives Bundles, and reads values only when asked."""
