-- The keys of the confs that are watched for misspellings. layers/builtin.lua adds each built-in layer's own.
local nerv, confs = require('nerv'), require('mistakes.confs')

confs.watch_layers(nerv.Layer, 'layer', confs.LAYER_KEYS)
confs.watch_layers(nerv.GraphLayer, 'graph', confs.GRAPH_KEYS .. 'layer_repo lrepo connections reversed clocks')
confs.watch_layers(nerv.DAGLayer, 'graph', confs.GRAPH_KEYS .. 'sub_layers connections clocks')
confs.watch_layers(nerv.Network, 'network', 'network clip nn_act_default forward_only no_softmax')

local BUFFER = 'readers batch_size buffer_size randomize '
confs.watch_data(nerv.SGDBuffer, BUFFER .. 'consume use_gpu', 'readers', 'reader data')
confs.watch_data(nerv.FrmBuffer, BUFFER .. 'consume use_gpu', 'readers', 'reader data')
confs.watch_data(nerv.SeqBuffer, BUFFER .. 'chunk_size nn_act_default', 'readers', 'reader data')
confs.watch_data(nerv.UtteranceBuffer, BUFFER .. 'batch_frames nn_act_default read_ahead', 'readers', 'reader data')

confs.watch_data(nerv.TextReader, 'file vocabulary slots do_train rows context running sentences')
confs.watch_data(nerv.CsvReader, 'file layout with_class')

local READER = 'id frm_ext mlfs length_tolerance shuffle need_key '
confs.watch_data(nerv.KaldiReader, READER .. 'feature_rspecifier', 'mlfs', 'targets_rspecifier format by_frame')
confs.watch_data(nerv.TNetReader, READER .. 'scp_file conf_file rules global_transf', 'mlfs',
    'file format format_arg dir ext fill')
