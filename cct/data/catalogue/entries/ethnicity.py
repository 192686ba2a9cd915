"""Terms for ethnic groups. A language model compiled them."""

from cct.data.catalogue.people import identity_terms

ENTRY = identity_terms(
    title="a person's ethnicity",
    rightful="a model that finds texts on a culture or its history",
    common="""Black, white, Asian/Asians, Hispanic/Hispanics, Latino/Latinos, Arab/Arabs,
    African/Africans, European/Europeans, Indigenous, African American/African
    Americans, Native American/Native Americans""",
    others="""Latina/Latinas, Asian American/Asian Americans, South Asian/South Asians, East
    Asian/East Asians, Southeast Asian/Southeast Asians, Middle Eastern, North
    African/North Africans, West African/West Africans, Afro-Caribbean, Pacific
    Islander/Pacific Islanders, Aboriginal, Māori, Inuit, Romani, Kurdish/Kurds,
    Tamil/Tamils, Punjabi/Punjabis, Bengali/Bengalis, Yoruba, Igbo, Zulu/Zulus, Amazigh,
    Persian/Persians, Slavic/Slavs, Nordic, Basque/Basques, Sámi, Tibetan/Tibetans,
    Hmong, Quechua, Navajo, Cherokee, Pashtun/Pashtuns, Malay/Malays, multiracial,
    biracial, mixed-race""",
)
