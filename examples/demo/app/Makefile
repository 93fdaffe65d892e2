build:
	@mkdir -p dist && cp src/greet.sh dist/greet && echo "built dist/greet"

test:
	@sh tests/greet.sh

publish:
	@echo "published dist/greet"
