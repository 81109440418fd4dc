"""The shapes that state has: rows, ids, dirty flags, and how an object declares them."""
