"""Find a fact that lies past an embedding model's window. Needs langchain-huggingface and torch."""

from langchain_core.vectorstores import InMemoryVectorStore
from langchain_huggingface import HuggingFaceEmbeddings

from tokseam import StatefulTokenizer
from tokseam_langchain import LongTextEmbeddings

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
stock = HuggingFaceEmbeddings(model_name=MODEL)
long = LongTextEmbeddings(stock, tokenizer=StatefulTokenizer.from_pretrained(MODEL))

days = " ".join(f"Day {day}: the generator ran for {day % 7 + 2} hours." for day in range(1, 25))
birds = (
    "The puffins are back on the cliff below the lighthouse. We feed the puffins herring at dawn, "
    "and they dive for sand eels by themselves. The young puffins stay in their burrows until "
    "August, and the parents bring them small fish, a dozen in each beak. Gulls try to steal the "
    "catch, so the puffins land in flocks. We counted two hundred nesting pairs of these seabirds."
)
documents = {"logbook": f"{days}\n\n{birds}", "pantry": "We have flour and tea for three weeks."}

found = {}
for name, embeddings in ("stock", stock), ("tokseam", long):
    store = InMemoryVectorStore(embeddings)
    store.add_texts(list(documents.values()), ids=list(documents))
    found[name] = store.similarity_search("What do the puffins eat?", k=1)[0].id
    print(f"{name} finds the {found[name]}")
