// Colour refinement: the coarsest division of a graph's vertices in which those of one class have
// the same number of neighbours, over edges of each label, in every class.
//
// A vertex keeps the sum of a hash of each edge's label and far class. When a class splits, its
// largest part keeps its number and only the vertices of the other parts *tell* their neighbours,
// by updating those sums (Hopcroft, 1971). That keeps the work to n log n, even for a ring with one
// fault, whose classes split off one at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "base/hash.hpp"

namespace lockstep::sim {

class Partition {
 public:
  /// Vertices with different marks are in different classes.
  explicit Partition(const std::vector<std::uint64_t>& marks);

  /// `announce(vertex)` must call tell() once for each of the vertex's edges.
  void refine(const std::function<void(int)>& announce);

  void tell(int neighbour, int label) {
    Vertex& vertex = vertices_[neighbour];
    vertex.sum += change_ * (2 * scramble(label) + 1);
    if (vertex.position < classes_[vertex.group].first_told) move_to_told(vertex);
  }

  int classes() const { return static_cast<int>(classes_.size()); }
  int class_of(int vertex) const { return vertices_[vertex].group; }
  int size_of(int group) const { return classes_[group].end - classes_[group].begin; }

 private:
  /// A stretch of `members_`. Those whose sums have changed are at its end.
  struct Class {
    int begin;
    int first_told;
    int end;
  };

  struct Vertex {
    std::uint64_t sum = 0;
    int group = 0;
    int position = 0;  ///< in `members_`
  };

  void move_to_told(Vertex& vertex);
  /// Adds each vertex that gets a new class to `changed`, with the change in its class's hash.
  void split(int group, std::vector<std::pair<int, std::uint64_t>>& changed);

  std::vector<int> members_;
  std::vector<Vertex> vertices_;
  std::vector<Class> classes_;
  std::vector<int> unsettled_;
  std::uint64_t change_ = 0;  ///< in the hash of the class of the vertex being announced
};

}  // namespace lockstep::sim
