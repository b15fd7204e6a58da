"""The program behind bench/run. parts/ says what is measured; the other modules run it and report it."""
