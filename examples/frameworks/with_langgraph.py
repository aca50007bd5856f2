from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from order_42 import MODEL, PROMPT


async def langgraph(message, history, tools):
    model = ChatOpenAI(model=MODEL)
    graph = create_agent(model, list(tools), system_prompt=PROMPT)
    state = await graph.ainvoke({"messages": [*history, {"role": "user", "content": message}]})
    return state["messages"][-1].content
