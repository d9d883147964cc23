"""Did it get worse, and when? The gate, its model of noise, trends and bisection."""
