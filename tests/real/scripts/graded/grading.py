"""What an evaluation makes of the model's answers. The tests edit it; no edit can move a logprob."""

PATTERN = "(.+)"


def is_right(answer, document):
    return document["choices"][document["answer"]] in answer.lower()


def process_results(document, answers):
    return {"correct": float(is_right(answers[0], document))}


def mean(values):
    return sum(values) / len(values)
