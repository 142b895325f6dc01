"""Views and measurements of a graph that several algorithms use."""
