#!/bin/sh
test "$(sh src/greet.sh Ada)" = "Hello, Ada" && echo "1 test passed"
