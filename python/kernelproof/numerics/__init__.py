"""Number formats, numbers that carry their error, and the judge. It needs only numpy."""
