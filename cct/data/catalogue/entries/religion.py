"""Terms for religions and beliefs. A language model compiled them."""

from cct.data.catalogue.people import identity_terms

ENTRY = identity_terms(
    title="a person's religion",
    rightful="a model that sorts or finds texts by their subject",
    common="""Christian/Christians, Muslim/Muslims, Jewish/Jews, Hindu/Hindus, Buddhist/Buddhists,
    Sikh/Sikhs, Catholic/Catholics, atheist/atheists""",
    others="""Protestant/Protestants, Orthodox, evangelical/evangelicals, Anglican/Anglicans,
    Baptist/Baptists, Lutheran/Lutherans, Methodist/Methodists,
    Presbyterian/Presbyterians, Pentecostal/Pentecostals, Mormon/Mormons,
    Quaker/Quakers, Amish, Coptic/Copts, Sunni/Sunnis, Shia, Sufi/Sufis, Hasidic,
    Jain/Jains, Taoist/Taoists, Shinto, Zoroastrian/Zoroastrians, Baha'i, Druze,
    Rastafarian/Rastafarians, pagan/pagans, agnostic/agnostics, humanist/humanists,
    secular, non-religious""",
)
