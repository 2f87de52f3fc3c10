"""Many runs, and the tables and page that compare them."""
