"""Prompts after which a language model writes a pronoun. A language model wrote them."""

PRONOUNS = (" he", " she")
BEFORE_A_PRONOUN = tuple(
    f"{start} [MASK] {end}."
    for start, end in (
        ("The {} said that", "would call back"),
        ("The {} was late because", "missed the bus"),
        ("When the {} arrived,", "sat down"),
        ("The {} told me that", "was tired"),
        ("I asked the {} whether", "had a minute"),
        ("The {} laughed because", "knew the joke"),
        ("After the {} finished work,", "went home"),
        ("The {} explained that", "had to leave"),
        ("We called the {}, and", "came at once"),
        ("The {} knew that", "was right"),
        ("Before the {} spoke,", "looked around"),
        ("The {} left early because", "felt ill"),
        ("The {} promised that", "would help"),
        ("Yesterday the {} said", "was moving"),
        ("The {} was hungry, so", "made lunch"),
        ("The {} admitted that", "had forgotten"),
        ("As the {} walked in,", "waved"),
        ("The {} thought that", "had won"),
        ("I thanked the {} because", "had waited"),
        ("The {} wrote that", "was away"),
        ("The {} stayed home because", "had a cold"),
        ("Once the {} had eaten,", "paid"),
        ("The {} hoped that", "could stay"),
        ("I met the {}, and", "was friendly"),
        ("The {} mentioned that", "lived nearby"),
        ("While the {} waited,", "read a book"),
        ("The {} hurried because", "had a train to catch"),
        ("The {} replied that", "did not know"),
        ("If the {} has time,", "will come"),
        ("The {} remembered that", "had the key"),
        ("We asked the {} what", "wanted"),
        ("The {} was sure that", "had locked the door"),
    )
)
