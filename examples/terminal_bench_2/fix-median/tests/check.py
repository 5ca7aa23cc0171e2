import runpy

median = runpy.run_path("/app/median.py")["median"]
numbers = [9, 1, 4, 2]
assert median(numbers) == 3
assert numbers == [9, 1, 4, 2]
assert median([7, 1, 3]) == 3
