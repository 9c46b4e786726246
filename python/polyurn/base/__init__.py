"""What every layer needs: errors, options, arrays, and running on threads or executors."""
