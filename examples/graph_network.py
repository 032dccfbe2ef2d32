"""Trains the edge weights of a small graph network, under torch.compile.

Nodes belong to four communities and have noisy features. Half of the edges join nodes at random,
and the network learns to turn those down.
"""

import argparse

import torch
from torch import Tensor, nn

import torch_sparse_ascend as tsa

NODES, COMMUNITIES, EDGES_PER_NODE, FEATURES = 2000, 4, 16, 16


class GraphNetwork(nn.Module):
    def __init__(self, graph: tsa.SparseMatrix) -> None:
        super().__init__()
        self.graph = graph
        self.edge_logits = nn.Parameter(torch.zeros(graph.nnz))
        self.hidden = nn.Linear(FEATURES, 32)
        self.output = nn.Linear(32, COMMUNITIES)

    def forward(self, features: Tensor) -> Tensor:
        edges = self.graph.with_values(self.edge_logits.sigmoid() * (2 / EDGES_PER_NODE))
        hidden = (edges @ self.hidden(features)).relu()
        return edges @ self.output(hidden)


def make_graph() -> tuple[Tensor, Tensor, Tensor]:
    """The two ends of each edge, and the community of each node."""
    community = torch.arange(NODES) % COMMUNITIES
    row = torch.arange(NODES).repeat_interleave(EDGES_PER_NODE)
    anywhere = torch.randint(NODES, row.shape)
    inside = anywhere - community[anywhere] + community[row]
    return row, torch.where(torch.rand(row.shape) < 0.5, inside, anywhere), community


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--backend", default="inductor", help="of torch.compile")
    args = parser.parse_args()

    torch.manual_seed(0)
    row, col, community = make_graph()
    graph = tsa.SparseMatrix.from_coo(row, col, torch.ones(len(row)), (NODES, NODES))
    model = GraphNetwork(graph.to(args.device)).to(args.device)
    compiled = torch.compile(model, fullgraph=True, backend=args.backend)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    signal, labels = torch.eye(COMMUNITIES, FEATURES)[community], community.to(args.device)

    for step in range(args.steps + 1):
        # The noise is fresh at each step, so accuracy is always on unseen features.
        logits = compiled((signal + 3 * torch.randn_like(signal)).to(args.device))
        loss = nn.functional.cross_entropy(logits, labels)
        if step % 40 == 0 or step == args.steps:
            accuracy = (logits.argmax(1) == labels).float().mean().item()
            print(f"step {step:3}  loss {loss.item():.3f}  accuracy {accuracy:.3f}")
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    weights, is_inside = (
        model.edge_logits.detach().sigmoid().cpu(),
        community[row] == community[col],
    )
    print(f"mean weight inside communities: {weights[is_inside].mean():.2f}")
    print(f"mean weight between communities: {weights[~is_inside].mean():.2f}")


if __name__ == "__main__":
    main()
