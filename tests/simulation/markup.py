"""Made-up pages that look like a real site's: a frame, a template, words and a token."""

from functools import cache
from itertools import product
from random import Random

SYLLABLES = [consonant + vowel for consonant in "bdklmnrst" for vowel in "aeiou"]
RARE_WORDS = ["".join(parts) for parts in product(SYLLABLES, SYLLABLES, ["", "n", "ler", "ting"])]
COMMON_WORDS = ["the", "of", "and", "a", "to", "in", "is", "for", "with", "on", "that", "from"]
VOCABULARY = RARE_WORDS + COMMON_WORDS * 300  # about a third of a text, as in English
LEAST_WORDS, BYTES_A_WORD, WORDS_A_PARAGRAPH = 200, 7, 60

# What surrounds the title and the paragraphs, and what surrounds each paragraph.
TEMPLATES = {
    "article": (
        '<article class="story"><header><h1>{title}</h1></header>{text}</article>',
        "<p>{}</p>",
    ),
    "listing": (
        '<section class="results"><h2>{title}</h2><ol class="cards">{text}</ol></section>',
        '<li class="card"><img src="/thumb.png" alt=""><span class="blurb">{}</span></li>',
    ),
    "manual": (
        '<div class="manual"><aside><b>{title}</b></aside><dl class="topics">{text}</dl></div>',
        "<dt><code>note</code></dt><dd>{}</dd>",
    ),
    "table": (
        '<table class="facts"><caption>{title}</caption><tbody>{text}</tbody></table>',
        "<tr><th>entry</th><td><em>{}</em></td></tr>",
    ),
}
USUAL_TEMPLATES = ("article", "listing")

# The same words in other markup.
LAYOUTS = {
    "usual": (
        '<header class="{name}-top"><nav><ul>{links}</ul></nav></header>'
        '<main id="content">{main}</main><footer><small>{footer}</small></footer>',
        '<li><a href="/{0}">{0}</a></li>',
    ),
    "second": (
        '<div id="app"><div class="bar"><menu>{links}</menu></div><div class="grid">'
        '<div class="column">{main}</div></div><address>{footer}</address></div>',
        '<span class="tab"><a class="tab-link" href="/{0}"><i></i>{0}</a></span>',
    ),
}


@cache
def words(seed, count):
    return tuple(Random(seed).choices(VOCABULARY, k=count))


def phrase(seed, count):
    return " ".join(words(seed, count))


def paragraphs(seed, size):
    text = words(seed, LEAST_WORDS + max(0, size - 1000) // BYTES_A_WORD)
    starts = range(0, len(text), WORDS_A_PARAGRAPH)
    return [" ".join(text[start : start + WORDS_A_PARAGRAPH]) + "." for start in starts]


def filled(template, title, paragraphs):
    whole, each = TEMPLATES[template]
    return whole.format(title=title, text="".join(map(each.format, paragraphs)))


@cache
def sections(site):
    return Random(site).sample(RARE_WORDS, 13)


def framed(site, title, main, token, layout="usual"):
    (name, *others), (frame, link) = sections(site), LAYOUTS[layout]
    links, footer = "".join(map(link.format, others)), f"All rights kept by {name}. Visit {token}"
    head = (
        f'<meta charset="utf-8"><meta name="csrf-token" content="{token}">'
        f'<link rel="stylesheet" href="/{name}.css"><script src="/{name}.js"></script>'
    )
    body = frame.format(name=name, links=links, main=main, footer=footer)
    return document(f"{title} | {name}", body, head)


def notice(site, title, text, token):
    """A few words in the site's own frame."""
    return framed(site, title, f'<div class="notice"><h1>{title}</h1><p>{text}</p></div>', token)


def document(title, body, head=""):
    head = f"<head><title>{title}</title>{head}</head>"
    return f'<!DOCTYPE html>\n<html lang="en">{head}<body>{body}</body></html>\n'.encode()
