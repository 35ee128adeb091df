description = NVIDIA Mellanox ConnectX-5 (MT4119, mlx5)

# ibv_devinfo -v of an MT4119, firmware 16.23.1020, in github.com/open-mpi/ompi/pull/6137
max_qp = 262144
max_qp_wr = 32768
max_sge = 30
max_sge_rd = 30
max_cq = 16777216
max_cqe = 4194303
max_mr = 16777216
max_mr_size = 18446744073709551615
max_pd = 16777216
max_qp_rd_atom = 16
max_qp_init_rd_atom = 16
atomics = yes
xrc = yes
on_demand = yes
srq_resize = no

# ibv_devinfo -v of mlx5 adapters, model not confirmed, in github.com/openucx/ucx/issues/9212
# and github.com/openucx/ucx/issues/10317, which agree; the message size is from
# github.com/openucx/ucx/issues/10430
max_srq = 8388608
max_srq_wr = 32767
max_srq_sge = 31
max_ah = 2147483647
max_mw = 16777216
max_msg_sz = 1073741824
timestamps = yes

# Worked out from rdma-core, providers/mlx5/verbs.c, mlx5_calc_send_wqe: a 1024-byte request less
# 192 bytes of RC overhead and a 4-byte inline header. Firmware sets the request size; 1024 is
# inferred from the inline limit of a ConnectX-4 in github.com/ofiwg/libfabric/pull/3790.
max_inline_data = 828

# rdma-core, providers/mlx5/verbs.c, qp.c and cq.c
uc = yes
extended_posting = yes
strict_send_queue = yes  # polling a completion is what moves the tail
