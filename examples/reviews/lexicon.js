// What words and phrases say about a thing, from -3 to 3.

import { wordSet } from "./text.js";

/** A `+` adds the word's forms in -s, -ed and -ing. */
const WORDS = {
  3: `adore+ amazed amazing astonishing astounding awesome beautiful beautifully best bliss blissful breathtaking
      brilliant brilliantly delicious delight+ delightful divine ecstatic enchanting epic excellent exceptional
      exemplary exquisite extraordinary fab fabulous fantastic faultless finest flawless flawlessly gem glorious godsend
      gorgeous great greatest greatly heavenly ideal immaculate impeccable incredible indispensable invaluable lifesaver
      love+ magical magnificent marvellous marvelous masterpiece mesmerising mesmerizing miracle nicest obsessed
      outstanding paradise perfect perfection perfectly phenomenal remarkable riveting scrumptious sensational
      spectacular spellbinding splendid spotless stellar stunning sublime superb superbly terrific thrilled triumph
      unbeatable unforgettable unmatched wonderful wonderfully wondrous wow ❤ 💯 😍 🥰`,
  2: `accommodating accurate admirable affordable applaud+ appreciate+ attentive attractive authentic bargain bravo
      brightens captivating caring charm charming cheerful classy clever comfortable comfortably comfy commend+
      compelling competent compliment+ considerate convenient cosy courteous cozy crisp cute delectable dependable
      durable easiest easy effective efficient efficiently effortless effortlessly elegant engaging enjoy+ enjoyable
      entertaining enthusiastic exceed+ excited exciting fastest favorite favourite flattering flavorful flavourful
      foolproof fragrant friendly fun funny generous glad good gracious grateful gripping handy happier happily happy
      heartwarming hearty helpful hilarious hooked hospitable immersive impress+ impressive informative insightful
      inspiring intuitive inviting joy keeper knowledgeable kudos liked likes lovely luxurious marvel memorable neat
      nice nicely nifty painless patient peaceful pleasant pleasantly pleased pleasure plush polished polite praise+
      pristine professional prompt promptly proud punctual rave+ reasonable recommend+ recommendation refreshing
      relaxing reliable reliably responsive restful rewarding robust rocks satisfied satisfying seamless seamlessly
      silky skilful skilled sleek slick smile+ smooth smoothly snappy softest solid soothing spacious sparkling speedily
      speedy sturdy stylish succulent superior supportive sweetest tasteful tasty terrifically thorough thoughtful
      timely treasure trustworthy uplifting useful valuable versatile vibrant welcoming winner witty worth worthwhile
      yum yummy 👍 👏 😀 😁 😊 🙂`,
  1: `better bright cheerfully clean clear cool crispy easier easily fair fast faster fresh gentle healthy honest
      improve+ improvement interesting juicy lightweight lively plenty powerful practical quick quickly quiet resolved
      rich roomy safe saved saves secure sharp shiny simple snug soft solved stable steady straightforward strong tender
      thank thanks tidy treat upgrade warm well worked works`,
  "-1": `basic bulky busy canceled cancelled cheap cold complicated crowded crumbs dated denied dent+ difficult dim
      downside drain+ drawback+ dry dusty excuse+ expensive fade+ fiddly flat forgot hard heavy lack+ limited loose loud
      noise odd odor odour oily outdated pricey queue+ rough sadly salty scratch+ slip+ slowly smelled smells stiff
      stopped stuck thin tight tiny tired unclear uneven unfortunately wait waited waiting weird worn wrinkled`,
  "-2": `abandoned aggravating amateur amateurish angry annoy+ annoyance arrogant avoid awkward bad badly bent beware
      blah bland blister+ blotchy blurry bore+ botched bother+ break+ broke broken bruised bug buggy bugs burned burnt
      burst careless cheaply cheated chewy chipped clog+ clumsy clunky cluttered collapse+ complain+ complaint+
      condescending confused confusing convoluted corrode+ corrupt+ counterfeit crack+ cramped crash+ creak+ crooked
      crumble+ crushed damage+ dead deceptive defect+ delay+ deteriorate+ died dies dingy dirty disconnect+ dislike+
      dismissive disorganised disorganized disrespectful dissatisfied downgrade drab drafty dull embarrassing error+
      expired fail+ failure+ fake fault+ faulty flaky flaw+ flawed flicker+ flimsy flop forgettable frayed freezes froze
      frustrate+ frustration gibberish gimmick glitch+ glitchy grainy greasy grimy grubby hassle+ headache+ horrified
      hurt+ idiotic ignored illegible impatient impolite impossible inaccurate inadequate incoherent incomplete
      incomprehensible inconsistent inconvenient incorrect indifferent ineffective inferior insufficient irritate+
      issue+ itchy jam+ lackluster lacklustre lag+ laggy lame late leak+ leaky lied lies lose+ lost lukewarm
      malfunction+ mediocre melted mess messy mislead+ misled missing mistake+ mold moldy mould mouldy noisy nonexistent
      nonsense obnoxious overbooked overcharge+ overcooked overflow+ overheat+ overpriced overrated pain painful peel+
      pointless poor poorly predictable pretentious problem+ puncture+ rash rattle+ reek+ refund refuse+ regret+
      repetitive rickety ridiculous ripped rips rubbery rust+ rusty sad scratchy scuffed shabby shaky shame shatter+
      shoddy shrank shrunk sick sloppily sloppy slow slower sluggish smashed smelly smudge+ snag+ snapped snaps soggy
      spam split splits spoiled spotty squeak+ stained stale stank stink+ struggle+ stupid stutter+ subpar tacky
      tasteless tedious tinny tiresome tore torn trouble ugly unable uncomfortable undercooked underwhelmed
      underwhelming undrinkable unfair unfinished unfriendly unhappy unhelpful unimpressed uninspired uninstall+
      unpleasant unprofessional unreliable unresolved unresponsive unsatisfactory unsatisfied unstable unsuitable untrue
      unwearable upset warped watery weak wilted wobble+ wobbly worse wrong yuck 👎 😒 😞 😢 🙁`,
  "-3": `abominable abysmal appalled appalling atrocious atrociously awful bedbugs cockroach+ crap crappy dangerous
      deplorable despicable diabolical disappoint+ disappointment disaster disastrous disgrace disgraceful disgust+
      dishonest dreadful exploded fiasco filthy foul fraud furious garbage gross hate+ hideous hopeless horrendous
      horrible horribly horrid horrific horrifying incompetent inedible infested infuriating insulting junk letdown
      liars loathe+ lousy miserable nasty nightmare outrageous pathetic poisoning rancid repulsive revolting ripoff
      rotten rubbish rude rudely ruin+ scam+ shambles shameful shocking sickening stole stolen sucked sucks terrible
      terribly thieves trash unacceptable unbearable unforgivable unreadable unsafe unusable unwatchable useless vile
      waste+ woeful worst worthless 💩 😠 😡 🤮`,
};

/** These win over their words. `a|b` is either word, and `_` is up to three words of any kind. */
const PHRASES = {
  3: `not _ happier|better _ with|if, not be|been happier|better, not be|been more pleased|satisfied|impressed|helpful,
      not ask|asked|wish for, not recommend|praise|thank|say _ enough, not get enough, not go wrong, not put _ down,
      not stop using|wearing|eating|playing|reading|listening, never been|looked|felt|slept|had _ better|happier,
      blew|blown _ away, above and beyond, like a charm|dream|champ, top notch, to die for, game|life changer|changing,
      worth every, second to none, first class|rate, must have|buy|read|see|try, never had a|any _ problem|issue,
      out of their|his|her way, the extra mile, not fault, not live|do without, not _ enough good`,
  2: `would|will _ buy|order|purchase|stay|use|come|go|visit|shop _ again|back, will _ be|come back, not wait to,
      i|we like, i|we really|quite like, well made|built|done|designed|written|spent, high|top quality, spot on,
      as described|advertised|promised|pictured, exactly|just what, does the job|trick, going strong, on time,
      held|holds|holding up, like a glove|new, a breeze, value for money, so|very kind, bought|ordered another,
      bought|ordered a second, lives|lived up to, page turner, looked back, better than _ expected,
      made my|our day|trip|stay, wish _ bought|found _ sooner|earlier, what i|we needed|wanted, not _ go back to,
      look no further, go to _ for, no brainer,
      sorted|solved|fixed|resolved _ problem|problems|issue|issues, hit the spot, pays|paid for itself, a|big hit`,
  0: `as well, oh well, well over|under, a great|good deal of, good morning|evening|luck, not only|just, no doubt,
      at best, best before, would|should like to, thanks to, for good, no thanks, not _ tried|used|opened|tested,
      not usually|normally|often, not sure|know|mind, nothing special|more|else|less|fancy, no more, or not,
      neither _ nor, not _ either way`,
  "-2": `fell|falls|falling|came|coming apart|off, sent|send|sending|took|taking _ back, money back, let _ down,
      returned|returning it|this|them|these, had|have|going to return, gave|give up, took|takes forever|ages|weeks,
      low quality, charged _ twice, nothing like, no response|reply|answer|help|use|support|apology|refund,
      no one|body _ answered|replied|responded|helped, still waiting, not turn|switch on, hard|difficult to,
      had|seen|tasted better, be|been _ better, look|go|shop|eat elsewhere, good luck getting|finding|trying,
      not bother, wore|worn|wears out, cuts|cutting|cut out, keeps|kept dropping|falling|stopping|turning|shutting,
      hung up, walked out, on hold, not for me, to be desired, threw|throw|thrown _ away|out, in the bin, so much for,
      not believe how bad, runs|ran small|large|big, not _ be|come|go|going|coming back, not stand, see through,
      no sense, not _ shown|showed|turned up, wanted to like|love, not _ cared|care less, went|gone downhill, gave out,
      false advertising, only lasted, lasted only, not _ again, how is this, not even`,
  "-3": `never again, never _ buy|buying|order|ordering|stay|staying|use|using|shop|shopping|eat _ again, rip|ripped off,
      not|never buy|order|purchase, stay|steer|keep away|clear, save your money|time, not waste, thanks for nothing,
      caught fire, a joke, not be|been _ worse, not be|been more disappointed, never seen|had _ worse`,
};

/** Expected things: no praise when they happen, but a complaint when they do not. */
export const EXPECTED = inflected(`
  answer+ apologise+ apologize+ arrive+ came care+ charge+ close+ connect+ deliver+ finish+ fit+ fix+ function+ hear
  help+ hold+ install+ last+ like load+ match+ open+ pair+ receive+ replied reply respond+ return+ seal+ show+ sleep
  start+ stay+ stick+ sync+ trust+ usable work+`);

export const NEGATORS = wordSet(`
  not no never none nothing nobody neither nor without hardly barely rarely scarcely zero stop stopped stops quit`);

/** What follows these did not happen: "I wish it were sturdy". */
export const WISHES = wordSet("wish wished hoped hoping expected expecting wanted supposed supposedly should claims");

export const INTENSIFIERS = wordSet(`
  absolutely completely deeply definitely especially extremely highly incredibly insanely really ridiculously seriously
  so such super thoroughly totally truly utterly very`);

export const SOFTENERS = wordSet(
  "bit fairly kinda little mildly minor occasional occasionally slight slightly somewhat",
);

/** Words of faint praise, which pull the whole review towards neutral. */
export const SHRUGS = wordSet(
  "acceptable adequate alright average decent fine meh middling mixed ok okay ordinary passable",
);

/** @param {string} list */
function inflected(list) {
  const forms = [...wordSet(list)].flatMap((entry) => {
    if (!entry.endsWith("+")) return [entry];
    const word = entry.slice(0, -1);
    // Both "slip-ed" and "slipp-ed": a form that is no word does no harm.
    const stems = [word.replace(/e$/, ""), word + word.at(-1)];
    return [word, `${word}s`, `${word}es`, ...stems.flatMap((stem) => [`${stem}ed`, `${stem}ing`])];
  });
  return new Set(forms);
}

export const valences = new Map(
  Object.entries(WORDS).flatMap(([valence, list]) => [...inflected(list)].map((word) => [word, Number(valence)])),
);

/** @type {Map<string, { pattern: RegExp, valence: number }[]>} By first word, longest first. */
export const phrases = new Map();
const entries = Object.entries(PHRASES).flatMap(([valence, list]) =>
  list.split(",").map((phrase) => ({ parts: phrase.trim().split(/\s+/), valence: Number(valence) })),
);
for (const { parts, valence } of entries.sort((a, b) => b.parts.length - a.parts.length)) {
  const gap = `(?:(?!(?:${[...NEGATORS].join("|")}) )\\w+ ){0,3}?`;
  const pattern = new RegExp(`^${parts.map((part) => (part === "_" ? gap : `(?:${part}) `)).join("")}`);
  for (const first of parts[0].split("|")) phrases.set(first, [...(phrases.get(first) ?? []), { pattern, valence }]);
}
