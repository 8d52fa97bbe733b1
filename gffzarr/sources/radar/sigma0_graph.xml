<!-- A GRD product to linear, speckle-filtered sigma0 at 10 m in EPSG:4326: VV, then VH. -->
<graph id="gffzarr-sigma0">
  <version>1.0</version>
  <node id="orbit">
    <operator>Apply-Orbit-File</operator>
    <sources><sourceProduct>${source}</sourceProduct></sources>
    <parameters><polyDegree>2</polyDegree></parameters>
  </node>
  <node id="border">
    <operator>Remove-GRD-Border-Noise</operator>
    <sources><sourceProduct refid="orbit"/></sources>
  </node>
  <node id="thermal">
    <operator>ThermalNoiseRemoval</operator>
    <sources><sourceProduct refid="border"/></sources>
  </node>
  <node id="calibrate">
    <operator>Calibration</operator>
    <sources><sourceProduct refid="thermal"/></sources>
    <parameters>
      <outputSigmaBand>true</outputSigmaBand>
      <outputImageScaleInDb>false</outputImageScaleInDb>
    </parameters>
  </node>
  <node id="crop">
    <operator>Subset</operator>
    <sources><sourceProduct refid="calibrate"/></sources>
    <parameters>
      <geoRegion>${region}</geoRegion>
      <copyMetadata>true</copyMetadata>
    </parameters>
  </node>
  <node id="despeckle">
    <operator>Speckle-Filter</operator>
    <sources><sourceProduct refid="crop"/></sources>
    <parameters>
      <filter>Lee Sigma</filter>
      <sigmaStr>0.9</sigmaStr>
      <windowSize>7x7</windowSize>
    </parameters>
  </node>
  <node id="geocode">
    <operator>Terrain-Correction</operator>
    <sources><sourceProduct refid="despeckle"/></sources>
    <parameters>
      <sourceBands>Sigma0_VV,Sigma0_VH</sourceBands>
      <pixelSpacingInMeter>10.0</pixelSpacingInMeter>
      <demName>${dem}</demName>
    </parameters>
  </node>
</graph>
