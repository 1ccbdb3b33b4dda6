"""The closed word classes of English, and the general words that name no thing in a picture."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


DETERMINERS = _words("the a an this that these those any some each every his her its their")
BE = _words("is are was were be been being am isn't aren't there's it's what's where's who's")
QUESTION_WORDS = _words("what which who whom whose where when why how whether what's where's who's")
PRONOUNS = _words(
    "i you we he she it they me my your us him them one ones i'm i'd you'd anyone anything"
)
REFERRING = _words("it its he him his she her they them their")

# These tie a second thing to a first, as in "the man with a cane".
LINKS = _words(
    "of with in on at by near beside behind under inside atop outside next"
    " wearing holding carrying riding worn held carried dressed marked attached"
)
OTHER_FUNCTION_WORDS = _words(
    "do does did has have had having can could will would shall should may might must"
    " and or but nor if as than so not no yes either neither both there here please"
    " to for from into onto about between among within across along around over through"
    " toward towards against versus vs regarding concerning considering given using like"
    " up down out off many much more most less least very also just only still again too now then"
    " best better well rather somewhere anywhere somehow closely carefully exactly mainly mostly"
    " primarily predominantly currently actually really likely directly slightly"
    " relative compared respect according based"
)

# A verb is told from a noun by its place: these are verbs only where they follow a noun.
VERBS = _words(
    "appear appears seem seems look looks lie lies lying sit sits sitting stand stands standing"
    " say says read reads show shows shown showing display displays see seen find found made make"
    " wear wears hold holds carry doing go goes going get come comes fall falls rest rests resting"
    " hang hangs hanging take takes taken written drawn built set kept put contain contains"
    " consist consists"
    " belong belongs match matches describe describes visible present appearing featuring"
    " facing pointing heading moving looking walking running flying floating"
)

COLOURS = _words(
    "red orange yellow green blue purple violet pink brown black white grey gray silver gold golden"
    " beige dark bright pale"
)

COLOUR_NOUNS = _words("color colors colour colours coloring colouring hue shade tint tone")

PICTURE = _words("image picture photo photograph scene frame shot view page camera viewer")

# What is asked about a thing, as against the thing.
ASPECTS = COLOUR_NOUNS | _words(
    "material kind type sort"
    " shape size pattern texture pose posture breed species brand model style name number numbers"
    " count total amount word words text letter letters digit digits writing state condition"
    " appearance position location placement place side sides part half corner direction way"
    " relation relationship arrangement orientation comparison reference landmark perspective"
    " viewpoint standpoint point front middle centre center background foreground distance"
    " terms option options choice choices answer question statement description following"
    " main primary dominant predominant overall exact correct general spatial horizontal vertical"
    " former latter same other thing things object objects item items subject hand"
    " look glance edge close first second true false regard guess"
    " weather season time day night setting mood atmosphere activity event"
)

READING = _words(
    "read reads written write printed say says named word words text letter letters digit digits"
    " number name title price date writing spelled"
)

LABELLED = _words("labelled labeled tagged numbered named called")

# The first ending that fits gives the singular.
PLURAL_ENDINGS = (
    (r"(?<=\w\w)ies$", "y"),
    (r"(ss|sh|ch|x)es$", r"\1"),
    (r"(el|al|ar|ol|oo|ea|oa)ves$(?<!valves)", r"\1f"),
    (r"(?<=\w\w[^sui])s$", ""),
    (r"\b(|wo|police|fire|work|fisher|snow)men$", r"\1man"),
)
IRREGULAR_PLURALS = dict(
    pair.split(":")
    for pair in _words(
        "people:person children:child feet:foot teeth:tooth geese:goose mice:mouse knives:knife"
        " buses:bus lenses:lens cacti:cactus tomatoes:tomato potatoes:potato mangoes:mango"
        " cookies:cookie hoodies:hoodie taxis:taxi skis:ski menus:menu"
    )
)
NO_SINGULAR = _words(
    "lens canvas atlas series species glasses sunglasses goggles binoculars scissors pliers tongs"
    " jeans trousers pants shorts overalls clothes headphones stairs"
)

# As steps in a picture: x runs to the right, and y down.
DIRECTIONS = {
    word: step
    for words, step in {
        "left leftward leftwards leftmost left-hand": (-1, 0),
        "right rightward rightwards rightmost right-hand": (1, 0),
        "above higher highest upper top topmost": (0, -1),
        "below beneath underneath lower lowest bottom": (0, 1),
    }.items()
    for word in words.split()
}
NEARER, FARTHER = (
    _words("closer closest nearer nearest"),
    _words("further farther furthest farthest"),
)

# With these, left and right say which way a thing is turned, and not where it is.
TURNING = _words(
    "face faces facing point points pointing heading headed moving going turn turns turning turned"
    " leaning tilted arm leg foot eye ear wrist shoulder"
)


def is_english(words: list[str]) -> bool:
    """Goes by common words, leaving out those that other languages have too."""
    common = (DETERMINERS | BE | QUESTION_WORDS) - {"a", "an", "was", "am"}
    if all(word.isascii() for word in words):
        common |= ASPECTS | VERBS | PICTURE
    return not common.isdisjoint(words)
