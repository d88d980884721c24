"""Starting and killing process trees that cannot outlive whoever started them."""
