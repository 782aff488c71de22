#include "agent/plan/description.h"

#include <cmath>
#include <functional>
#include <tuple>

#include "gtest/gtest.h"
#include "tests/core/status_matcher.h"
#include "tests/core/test_pool.h"

namespace kvferry::test {
namespace {

auto FieldsOf(const plan::Plane& p) {
  return std::tie(p.part, p.layer, p.element, p.axes, p.shape, p.strides,
                  p.first_head, p.total_heads, p.region, p.offset, p.scales);
}

TEST(Description, ReadsBackAsTheSameGeometry) {
  for (const Order& order : kEngineOrders) {
    for (const char* dtype : {"bfloat16", "float8_e4m3", "int4", "float32"}) {
      const TestPool pool({.order = order,
                           .dtype = dtype,
                           .layers = {7, 3},
                           .first_head = 2,
                           .total_heads = 8,
                           .scale = dtype[0] == 'f' ? 0.5F : 0});
      const plan::Geometry& ours = *pool.pool()->geometry;
      const auto read = plan::ReadDescription(pool.pool()->description).value();
      EXPECT_TRUE(std::tie(read->model, read->parts, read->region_bytes,
                           read->layers) == std::tie(ours.model, ours.parts,
                                                     ours.region_bytes,
                                                     ours.layers));
      ASSERT_EQ(read->planes.size(), 4);
      for (size_t i = 0; i < ours.planes.size(); ++i) {
        EXPECT_TRUE(FieldsOf(read->planes[i]) == FieldsOf(ours.planes[i]))
            << order.key << " " << dtype;
      }
    }
  }
}

TEST(Description, DoesNotGrowWithThePool) {
  EXPECT_EQ(TestPool({.pages = 2}).pool()->description.ByteSizeLong(),
            TestPool({.pages = 900}).pool()->description.ByteSizeLong());
}

TEST(Description, FromAPeerIsChecked) {
  const TestPool pool({.scale = 2});
  const auto refuses = [&](std::string_view words,
                           const std::function<void(v1::Pool&)>& change,
                           Code code = Code::kInvalidArgument) {
    v1::Pool description = pool.pool()->description;
    change(description);
    EXPECT_TRUE(Fails(plan::ReadDescription(description).status(), code, words))
        << words;
  };
  using P = v1::Pool;
  refuses("model is empty", [](P& p) { p.clear_model(); });
  refuses("limit", [](P& p) { p.set_model(std::string(1025, 'm')); });
  refuses("named twice", [](P& p) { p.set_parts(1, "key"); });
  refuses("out of range", [](P& p) { p.mutable_planes(0)->set_part(2); });
  refuses("out of range", [](P& p) { p.mutable_planes(0)->set_region(-1); });
  refuses("two sizes", [](P& p) { p.mutable_planes(0)->set_region(3); });
  refuses("listed twice", [](P& p) { *p.add_planes() = P(p).planes(0); });
  refuses("3 scales", [](P& p) { p.mutable_planes(0)->add_scales(1); });
  refuses("finite", [](P& p) { p.mutable_planes(0)->set_scales(0, NAN); });
  refuses("descriptor 1",
          [](P& p) { p.mutable_planes(1)->mutable_descriptors()->pop_back(); });
  refuses(
      "at most",
      [](P& p) {
        while (p.planes_size() <= plan::kMaxPlanes) p.add_planes();
      },
      Code::kResourceExhausted);
}

TEST(Geometry, AViewMustStayInsideItsRegion) {
  const TestPool pool({.order = {"PLHS2D"}});
  const auto finish = [&](const std::function<void(plan::Geometry&)>& change) {
    plan::Geometry geometry = *pool.pool()->geometry;
    change(geometry);
    return plan::Finish(geometry);
  };
  using G = plan::Geometry;
  EXPECT_TRUE(finish([](G&) {}).ok());
  for (const absl::Status& status :
       {finish([](G& g) { --g.region_bytes[0]; }),
        finish([](G& g) { ++g.planes.back().offset; }),
        finish([](G& g) { g.planes[0].offset = -1; }),
        finish([](G& g) { g.planes[0].offset = INT64_MAX; }),
        finish([](G& g) { g.planes[0].region = 1; }),
        finish([](G& g) { g.planes[0].strides[1] *= -1; }),
        finish([](G& g) { g.planes[0].strides[0] = INT64_MIN; })}) {
    EXPECT_TRUE(Fails(status, Code::kInvalidArgument, "reaches"));
  }
}

}  // namespace
}  // namespace kvferry::test
