from desk import MODEL, TEST, TRAIN, answer, grade

import ksi

result = ksi.improve(answer, grade, TRAIN, holdout=TEST, input="text", model=f"openai/{MODEL}")
print(result)
result.lessons.save("lessons")
